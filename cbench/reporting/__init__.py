"""Statistics and rendering of leaderboards."""
