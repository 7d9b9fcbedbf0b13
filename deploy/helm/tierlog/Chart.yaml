apiVersion: v2
name: tierlog
description: One tierlog node, with a volume as its hot tier and a bucket behind it
type: application
version: 0.1.0
