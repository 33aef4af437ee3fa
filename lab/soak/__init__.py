"""Long runs over random situations, judged from outside."""
