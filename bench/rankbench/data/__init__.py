"""Readers that turn data sets and users' files into candidate lists."""
