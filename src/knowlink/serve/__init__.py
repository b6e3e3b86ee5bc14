"""The linker where people work: over HTTP, on a review page, in OpenRefine and in spaCy."""
