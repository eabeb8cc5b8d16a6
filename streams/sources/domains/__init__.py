"""A dataset's domains: finding or downloading the images of each, and making one `Source` of them."""
