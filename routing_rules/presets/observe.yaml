# Makes no new change, and meters the traffic.
version: 1
extends: lossless

observe: true
