"""Pretrain DialogBERT, a hierarchical dialogue model."""
