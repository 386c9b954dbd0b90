"""Searches for the worst input within a budget."""
