"""Fine and Gray's model of the subdistribution hazard."""
