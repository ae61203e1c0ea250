"""Finding what is slow or wrong in a program or a rule, before it trains."""
