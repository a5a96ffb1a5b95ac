"""Evidence-or-abstain data from HotpotQA and QASPER."""
