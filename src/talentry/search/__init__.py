"""Lexical (BM25) and semantic (embedding) search."""
