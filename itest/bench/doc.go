// Package bench compares the tierlog binary with Apache Kafka and with the
// machine's own limits, all measured in one run. "make bench" runs it, and
// docs/performance.md gives the method.
package bench
