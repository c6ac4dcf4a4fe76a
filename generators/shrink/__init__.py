"""One order of programs, and the passes that lead from a program to simpler candidates. Imports nothing heavy."""
