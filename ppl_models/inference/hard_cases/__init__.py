"""How `auto` fits a hand-written model that NUTS cannot: a funnel, separated modes or discrete variables."""
