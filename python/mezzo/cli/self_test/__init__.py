"""`mezzo doctor --check`: whether Mezzo gives right results on this machine's hardware."""
