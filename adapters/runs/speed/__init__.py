"""Work that a run can spare."""
