"""What do we try? Programs, the op catalogue and the strategies that draw from it."""
