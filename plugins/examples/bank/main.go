// Bank is a plugin whose accounts are objects, and whose transfers are nested
// invocations.
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o bank.wasm
//	peer plugin add bank.wasm
//	peer call ann bank.deposit 100
//	peer call ann bank.transfer '{"to": "bob", "amount": 30}' --threads 3
package main

func main() {}
