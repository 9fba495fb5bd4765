"""The inspection station: an HTTP service with a review page, lot statistics and a watched directory."""
