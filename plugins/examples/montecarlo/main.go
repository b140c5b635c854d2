// Montecarlo is a plugin with a long job, which estimates pi and resumes from
// its last checkpoint if the peer that runs it dies.
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o montecarlo.wasm
//	peer plugin add montecarlo.wasm
//	peer call darts pi.estimate 100 --timeout 1h
package main

func main() {}
