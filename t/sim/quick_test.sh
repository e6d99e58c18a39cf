#!/bin/sh
# The first seeds of `make sim`: enough of them to exercise every fault and path.
exec ./ringsim -c -n 300 1
