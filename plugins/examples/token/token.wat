;; A plugin that uses the ABI directly, with no SDK. token.draw stores 16 random
;; letters in an object, and returns them. Build it with: wat2wasm token.wat
(module
  (import "kith" "set_state" (func $set_state (param i32 i32)))
  (import "kith" "reply" (func $reply (param i32 i32 i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 16) "token.draw\n")

  (func (export "kith_describe")
    (call $reply (i32.const 0) (i32.const 16) (i32.const 11)))

  (func (export "kith_call") (local $at i32)
    (drop (call $random (i32.const 0) (i32.const 16)))
    (loop $letters
      (i32.store8 (local.get $at)
        (i32.add (i32.const 97) (i32.and (i32.load8_u (local.get $at)) (i32.const 15))))
      (br_if $letters
        (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (i32.const 16))))
    (call $set_state (i32.const 0) (i32.const 16))
    (call $reply (i32.const 0) (i32.const 0) (i32.const 16))))
