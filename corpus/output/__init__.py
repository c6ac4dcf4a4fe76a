"""Findings for people and their tools: titles, tracker reports, the page, JUnit and pytest files."""
