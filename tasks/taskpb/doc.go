// Package taskpb holds a task's stored record and the requests between submitters and workers.
package taskpb
