// Package logging makes a peer's log from its settings.
package logging

import (
	"io"
	"log/slog"

	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc/grpclog"
)

// The formats of a log.
const (
	Text = "text"
	JSON = "json"
)

// New returns a log of one line for each record. A level or a format that is
// empty or unknown means info, or Text.
func New(w io.Writer, level, format string) *slog.Logger {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // the settings' checks refuse a wrong one
	options := &slog.HandlerOptions{Level: least}
	if format == JSON {
		options.ReplaceAttr = spellOut
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// ForProcess is New for a program that is only a peer. The libraries, which would
// write to standard error by themselves, then write to w too, in the same format.
func ForProcess(w io.Writer, level, format string) *slog.Logger {
	log := New(w, level, format)
	slog.SetDefault(log)
	gologshim.SetDefaultHandler(New(w, gologshim.ConfigFromEnv().LevelForSystem("").String(), format).Handler())
	errorLines := slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, errorLines))
	dht := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "logger", MessageKey: "msg"})
	golog.SetPrimaryCore(zapcore.NewCore(dht, zapcore.AddSync(errorLines), zapcore.ErrorLevel))
	return log
}

// spellOut gives JSON the text of a duration, such as 1.5s, in place of its nanoseconds.
func spellOut(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.String(a.Key, a.Value.String())
	}
	return a
}
