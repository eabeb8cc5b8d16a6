"""Prior-adjusted normalisation: running statistics, with the stream's class mix taken out."""
