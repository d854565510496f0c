"""A plugin for zoo, written as a third party would write it."""
