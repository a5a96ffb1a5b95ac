"""From a file to light Markdown: ATX headings, fenced code and pipe tables, without escapes or links."""
