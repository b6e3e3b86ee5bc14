"""Encode, link and search on Ray, which does the scheduling and the retries."""
