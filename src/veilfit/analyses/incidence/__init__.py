"""Cumulative incidence of competing events, by the Aalen-Johansen estimator."""
