"""A normative study, from a user's tables to a report."""
