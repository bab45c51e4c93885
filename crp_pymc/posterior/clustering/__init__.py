"""Point estimates of the partition, and their uncertainty."""
