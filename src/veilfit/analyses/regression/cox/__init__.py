"""Cox regression. Risk sets join rows, so it has sums of its own, and a second set for a grid."""
