apiVersion: v2
name: tierlog
description: A tierlog node or a cluster of them, with volumes as the hot tier and a bucket behind it
type: application
version: 0.2.0
