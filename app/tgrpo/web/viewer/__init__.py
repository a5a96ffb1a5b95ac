"""The pages that show runs: live in `tgrpo view`, and offline in a report."""
