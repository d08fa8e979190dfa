"""The system under attack, which says where a target ranks with a text."""
