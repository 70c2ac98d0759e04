"""Detects private data in text: phone numbers, addresses, account numbers and credentials.

Each detector yields `Finding`s, runs in linear time, and imports its library only after a cheap
pattern has found a candidate. None uses the network.
"""
