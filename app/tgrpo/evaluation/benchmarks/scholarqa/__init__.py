"""ScholarQA-CS2: a report's coverage of its rubric, its relevance, and the recall and precision of its citations."""
