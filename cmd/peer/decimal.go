package main

import (
	"strings"

	"github.com/spf13/pflag"

	"example.com/kith/internal/settings"
)

// decimalValue is a flag's whole number, of which pflag would read 0443 as octal.
type decimalValue struct{ pflag.Value }

func (v decimalValue) Set(text string) error {
	return v.Value.Set(settings.Decimal(strings.TrimSpace(text)))
}

func readAsDecimal(flag *pflag.Flag) {
	if kind := strings.TrimRight(flag.Value.Type(), "0123456789"); kind == "int" || kind == "uint" {
		flag.Value = decimalValue{flag.Value}
	}
}
