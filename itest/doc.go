// Package itest holds black-box tests of the tierlog binary, run against real clients, real S3
// stores and Apache Kafka's tools. docs/contributing.md says how to run them.
package itest
