"""TileLang's tools: plots of layouts, counts of work, and recommendations of tiles."""
