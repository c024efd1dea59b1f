"""How often the verdict is right, over sound worlds, broken ones and dirty tables."""
