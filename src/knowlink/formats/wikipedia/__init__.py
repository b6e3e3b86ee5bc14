"""MediaWiki dumps, as a corpus and as a knowledge base."""
