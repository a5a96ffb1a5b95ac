"""All that is known of the formats of earlier releases. What they stored is brought up to date when it is opened."""
