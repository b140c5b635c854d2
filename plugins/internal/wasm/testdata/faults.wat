;; Faults that a guest written in Go cannot commit, chosen by the first letter of
;; the operation. Build it with: wat2wasm faults.wat
(module
  (import "kith" "read" (func $read (param i32 i32 i32) (result i32)))
  (import "kith" "set_state" (func $set_state (param i32 i32)))
  (import "kith" "checkpoint" (func $checkpoint (param i32 i32)))
  (import "kith" "reply" (func $reply (param i32 i32 i32)))
  (memory (export "memory") 1)
  (data (i32.const 60) "one")
  (data (i32.const 70) "two")
  (data (i32.const 9000) "three")

  (func $is (param $letter i32) (result i32) (i32.eq (i32.load8_u (i32.const 0)) (local.get $letter)))
  ;; It takes 2^depth calls, and has no loop.
  (func $branch (param $depth i32)
    (if (local.get $depth) (then
      (call $branch (i32.sub (local.get $depth) (i32.const 1)))
      (call $branch (i32.sub (local.get $depth) (i32.const 1))))))

  (func (export "kith_describe") (call $set_state (i32.const 0) (i32.const 0)))
  (func (export "kith_call")
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1)))
    (if (call $is (i32.const 0x62)) (then (call $branch (i32.const 100))))                       ;; branch
    (if (call $is (i32.const 0x63)) (then (call $checkpoint (i32.const 0) (i32.const 0))))       ;; checkpoint
    (if (call $is (i32.const 0x64)) (then                                                        ;; dirty
      (drop (memory.grow (i32.const 1)))
      (call $reply (i32.const 0) (i32.const 1) (i32.const 0x1ffff))
      (memory.fill (i32.const 0) (i32.const 0xff) (i32.const 0x20000))))
    (if (call $is (i32.const 0x67)) (then (loop (drop (memory.grow (i32.const 16))) (br 0))))    ;; grow
    (if (call $is (i32.const 0x6c)) (then                                                        ;; large
      (drop (memory.grow (i32.const 80)))
      (call $set_state (i32.const 0) (i32.const 0x400001))))
    (if (call $is (i32.const 0x70)) (then (call $set_state (i32.const -8) (i32.const 16))))      ;; pointer
    (if (call $is (i32.const 0x73)) (then (loop (br 0))))                                        ;; spin
    (if (call $is (i32.const 0x74)) (then unreachable))                                          ;; trap
    (if (call $is (i32.const 0x75)) (then (call $reply (i32.const 5) (i32.const 0) (i32.const 1)))))) ;; unknown code
