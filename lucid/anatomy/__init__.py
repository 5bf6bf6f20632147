"""From an image to an area profile: segmentation, centreline, cross-sections and landmark registration."""
