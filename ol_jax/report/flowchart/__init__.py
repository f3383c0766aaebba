"""A flowchart for people and for other programs: as JSON, as text and as SVG."""
