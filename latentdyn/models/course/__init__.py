"""The course in time that many series share, such as the plants of one trial, and how each departs from it."""
