"""Flags and recipes in, one resolved plan out."""
