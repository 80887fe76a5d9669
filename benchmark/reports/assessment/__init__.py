"""The pages on a user's model: its report, a comparison of two, a sweep and the leaderboard."""
