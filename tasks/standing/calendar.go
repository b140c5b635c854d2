package standing

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // any peer may take a schedule over, also one in a bare container

	"github.com/robfig/cron/v3"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

const (
	maxCronBytes = 1 << 10
	everyHour    = 1<<24 - 1
)

// Calendar says when a schedule ticks.
type Calendar struct {
	zone *time.Location
	// Either every or fields is set.
	every  time.Duration
	fields *cron.SpecSchedule
}

// ParseCalendar fails with api.ErrInvalid.
func ParseCalendar(s *kithv1.Schedule) (*Calendar, error) {
	words, zoneName := strings.Fields(s.GetCron()), s.GetTimeZone()
	if len(s.GetCron()) > maxCronBytes {
		return nil, api.Errorf(api.ErrInvalid, "the schedule is longer than the limit of 1 KiB")
	}
	if len(words) > 0 && (strings.HasPrefix(words[0], "TZ=") || strings.HasPrefix(words[0], "CRON_TZ=")) {
		_, named, _ := strings.Cut(words[0], "=")
		if zoneName != "" && zoneName != named {
			return nil, api.Errorf(api.ErrInvalid, "the schedule has two time zones, %.64q and %.64q; keep one", named, zoneName)
		}
		words, zoneName = words[1:], named
	}
	zone, err := time.LoadLocation(cmp.Or(zoneName, "UTC"))
	if err != nil || zone == time.Local || zoneName == "localtime" { // each peer has its own
		return nil, api.Errorf(api.ErrInvalid, "%.64q is no time zone; name one like Europe/Berlin or UTC", zoneName)
	}
	c := &Calendar{zone: zone}
	if err := c.parse(words); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "%.100q is no schedule (%.200s); write minute, hour, day, month and weekday, like '30 2 * * 1-5', or @daily or '@every 90s'", s.GetCron(), err.Error())
	}
	return c, nil
}

func (c *Calendar) parse(words []string) error {
	if len(words) == 2 && words[0] == "@every" { // the library would round it
		every, err := time.ParseDuration(words[1])
		if err != nil || every < time.Second || every%time.Second != 0 {
			return api.Errorf(api.ErrInvalid, "@every takes a whole number of seconds, like 90s or 6h")
		}
		c.every = every
		return nil
	}
	if strings.Contains(strings.Join(words, ""), "=") { // the library would take it for a zone
		return api.Errorf(api.ErrInvalid, "a field holds =")
	}
	if len(words) >= 5 {
		words[len(words)-1] = sundayAsZero(words[len(words)-1])
	}
	parsed, err := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor).Parse(strings.Join(words, " "))
	if err != nil {
		return err
	}
	c.fields, _ = parsed.(*cron.SpecSchedule)
	if f := c.fields; f == nil || min(f.Second, f.Minute, f.Hour, f.Dom, f.Month, f.Dow) == 0 || c.Next(time.Unix(0, 0)).IsZero() {
		return api.Errorf(api.ErrInvalid, "no such time ever comes")
	}
	return nil
}

var upToSunday = regexp.MustCompile(`(?i)^(?:([1-6]|mon|tue|wed|thu|fri|sat)-(?:7|sun)|(0)-7)(?:/([1-9]))?$`)

// sundayAsZero rewrites the weekdays that end with Sunday as 7, which cron takes and the library does not.
func sundayAsZero(weekdays string) string {
	var items []string
	for item := range strings.SplitSeq(weekdays, ",") {
		match := upToSunday.FindStringSubmatch(item)
		switch {
		case item == "7":
			items = append(items, "0")
		case match == nil:
			items = append(items, item)
		default:
			first, err := strconv.Atoi(match[1] + match[2])
			if err != nil {
				first = strings.Index("sunmontuewedthufrisat", strings.ToLower(match[1])) / 3
			}
			step, _ := strconv.Atoi(cmp.Or(match[3], "1")) // it is a digit
			for day := first; day <= 7; day += step {
				items = append(items, strconv.Itoa(day%7))
			}
		}
	}
	return strings.Join(items, ",")
}

// Next returns the first tick after a time, or zero if none comes within five years.
//
// When clocks change, a schedule for every hour goes by elapsed time. Any other ticks
// once for each time that it names: at the change if that is left out, and the first
// time if it comes twice. The library would tick never and twice, so it is given one
// offset at a time.
func (c *Calendar) Next(after time.Time) time.Time {
	if c.every > 0 {
		return after.Truncate(c.every).Add(c.every)
	}
	byTimeOfDay := c.fields.Hour&everyHour != everyHour
	for period := after; ; {
		start, end := period.In(c.zone).ZoneBounds()
		offset := c.offsetAt(period)
		if repeated := c.offsetAt(start.Add(-time.Second)) - offset; byTimeOfDay && repeated > 0 && !start.IsZero() {
			after = later(after, start.Add(repeated-time.Second))
		}
		tick := c.fields.Next(after.In(time.FixedZone("", int(offset/time.Second))))
		if tick.IsZero() || end.IsZero() || tick.Before(end) {
			return tick
		}
		if leftOut := c.offsetAt(end) - offset; byTimeOfDay && tick.Before(end.Add(leftOut)) {
			return end
		}
		if !end.After(period) { // past its table of changes, package time can end a leap year a day early
			end = period.Add(24 * time.Hour)
			if tick.Before(end) {
				return tick
			}
		}
		period, after = end, end.Add(-time.Second)
	}
}

func (c *Calendar) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// maxCounted bounds the work after a long outage.
const maxCounted = 10_000

// due returns the last tick in (after, now], and how many there are, up to maxCounted.
func (c *Calendar) due(after, now time.Time) (last time.Time, count uint64) {
	isDue := func(tick time.Time) bool { return !tick.IsZero() && !tick.After(now) }
	for tick := c.Next(after); isDue(tick) && count < maxCounted; tick = c.Next(tick) {
		last, count = tick, count+1
	}
	for stride := now.Sub(last); count == maxCounted && isDue(c.Next(last)); {
		if tick := c.Next(last.Add(stride)); isDue(tick) {
			last = tick
		} else {
			stride /= 2
		}
	}
	return last, count
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
