"""Deep Research Bench: RACE scores a report against a reference report, and FACT checks its citations."""
