"""What FedAvg and boosted trees share: held-out rows, their evaluation, and an earlier model."""
