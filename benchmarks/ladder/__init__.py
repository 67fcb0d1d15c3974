"""Fits a scaling law to short runs, and checks it on a longer one."""
